{{- if .Values.dashboard.enabled }}
{{- $this := list . "dashboard" }}
{{ include "kubeshard.secret" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "kubeshard.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubeshard.selector" $this | nindent 8 }}
      annotations: {{- include "kubeshard.checksum" . | nindent 8 }}
    spec:
      {{- mergeOverwrite (dict "securityContext" (include "kubeshard.podSecurity" . | fromYaml)) .Values.dashboard.pod | toYaml | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set KUBESHARD_DASHBOARD_PORT
      containers:
        - name: dashboard
          {{- include "kubeshard.image" . | nindent 10 }}
          args: [dashboard]
          env:
            - {{- include "kubeshard.redisUrl" . | nindent 14 }}
            - {name: KUBESHARD_DASHBOARD_HOST, value: "*"}
            - {name: KUBESHARD_DASHBOARD_PREFIX, value: {{ toJson .Values.dashboard.prefix }}}
            - name: KUBESHARD_DASHBOARD_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "kubeshard.name" . }}-dashboard, key: password}
          ports: [{name: http, containerPort: 9181}]
          startupProbe: {tcpSocket: {port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {tcpSocket: {port: http}, failureThreshold: 6}
          readinessProbe: {tcpSocket: {port: http}}
          resources: {{ toJson .Values.dashboard.resources }}
          securityContext: {{ include "kubeshard.containerSecurity" . }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {sizeLimit: 64Mi}}]
---
apiVersion: v1
kind: Service
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "kubeshard.selector" $this | nindent 4 }}
  ports: [{name: http, port: 9181, targetPort: http}]
{{- end }}
