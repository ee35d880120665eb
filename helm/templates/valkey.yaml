{{- if not .Values.redis.existingSecret }}
{{- $this := list . "valkey" }}
{{- $name := print (include "kubeshard.name" .) "-valkey" }}
{{ include "kubeshard.secret" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two at once would each hand out the same keys
  selector:
    matchLabels: {{- include "kubeshard.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubeshard.selector" $this | nindent 8 }}
      annotations:
        checksum/password: {{ sha256sum .Values.valkey.password }}
    spec:
      {{- mergeOverwrite (dict "securityContext" (include "kubeshard.podSecurity" . | fromYaml)) .Values.valkey.pod | toYaml | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      automountServiceAccountToken: false
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          command: [valkey-server]
          # It is a cache, so nothing is kept on disk.
          args: [/etc/valkey/valkey.conf, --save, "", --maxmemory, {{ .Values.valkey.maxMemory }}, --maxmemory-policy, noeviction]
          ports: [{name: redis, containerPort: 6379}]
          livenessProbe: {tcpSocket: {port: redis}, failureThreshold: 6}
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 2}
          resources: {{ toJson .Values.valkey.resources }}
          securityContext: {{ include "kubeshard.containerSecurity" . }}
          volumeMounts: [{name: config, mountPath: /etc/valkey, readOnly: true}]
      volumes:
        - name: config
          secret:
            secretName: {{ $name }}
            defaultMode: 0440
            {{- if not (include "kubeshard.password" $this) }}
            items: [{key: valkey.conf, path: valkey.conf}]  # the pod then waits until it is filled in
            {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "kubeshard.selector" $this | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
{{- if .Values.valkey.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kubeshard.selector" $this | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: kubeshard
              app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}
{{- end }}
