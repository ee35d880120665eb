{{- if not (or .Values.fleet.inCluster .Values.fleet.secrets) }}
{{- fail "there is no cluster to serve: set fleet.secrets or fleet.inCluster" }}
{{- end }}
{{- if and (not .Values.fleet.inCluster) (eq (include "kubeshard.settings" . | fromJson).hub "in-cluster") }}
{{- fail "replication needs a hub: set settings.hub to one of the fleet's clusters" }}
{{- end }}
{{- $sources := dict }}
{{- $controllers := list }}
{{- range $name := .Values.controllers }}
{{- with dig $name "source" "" $.Values.declarations }}
{{- $_ := set $sources $name . }}
{{- $name = print "/etc/kubeshard/controllers/" $name }}
{{- end }}
{{- $controllers = append $controllers $name }}
{{- end }}
{{- if $sources }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kubeshard.metadata" (list . "controllers") | nindent 2 }}
data: {{ toJson $sources }}
{{- end }}
{{- $roles := list "producer" "worker" }}
{{- if include "kubeshard.webhooks" . | fromJsonArray }}{{ $roles = append $roles "webhook" }}{{ end }}
{{- range $role := $roles }}
{{- $isWebhook := eq $role "webhook" }}
{{- $hasCertificate := and $isWebhook $.Values.webhook.certManager.enabled }}
{{- $own := get $.Values $role }}
{{- $this := list $ $role }}
{{- $kubeconfigs := ternary $.Values.fleet.producerSecrets list (eq $role "producer") | default $.Values.fleet.secrets }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  {{- if or (ne $role "worker") (eq $.Values.autoscaling.mode "off") }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "kubeshard.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubeshard.selector" $this | nindent 8 }}
      annotations: {{- include "kubeshard.checksum" $ | nindent 8 }}
    spec:
      {{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" (include "kubeshard.selector" $this | fromYaml)) }}
      {{- $pod := dict "securityContext" (include "kubeshard.podSecurity" $ | fromYaml) "topologySpreadConstraints" (list $spread) }}
      {{- mergeOverwrite $pod $own.pod | toYaml | nindent 6 }}
      serviceAccountName: {{ include "kubeshard.name" $ }}-{{ $role }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      enableServiceLinks: false  # they would set variables that begin with KUBESHARD_
      terminationGracePeriodSeconds: 35
      containers:
        - name: {{ $role }}
          {{- include "kubeshard.image" $ | nindent 10 }}
          args: [{{ $role }}]
          env:
            {{- if $isWebhook }}
            {{- include "kubeshard.webhookVariables" $ | nindent 12 }}
            {{- else }}
            - {{- include "kubeshard.redisUrl" $ | nindent 14 }}
            {{- end }}
            - {name: KUBESHARD_CONTROLLERS, value: {{ join "," $controllers | quote }}}
            - {name: KUBESHARD_HTTP_PORT, value: "8080"}
            {{- if $kubeconfigs }}
            - {name: KUBESHARD_CLUSTERS_DIR, value: /etc/kubeshard/clusters}
            - {name: KUBESHARD_CONTEXTS, value: {{ ternary "in-cluster" "" $.Values.fleet.inCluster | quote }}}
            {{- end }}
            {{- range $flag, $value := include "kubeshard.settings" $ | fromJson }}
            - name: KUBESHARD_{{ $flag | replace "-" "_" | upper }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
            {{- end }}
            {{- range $name, $value := $.Values.tracing }}
            - name: {{ $name }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
            {{- end }}
          envFrom: {{ toJson $own.envFrom }}
          ports:
            - {name: http, containerPort: 8080}
          {{- if $isWebhook }}
            - {name: https, containerPort: 9443}
          # It goes on answering until the API servers have learnt that it is stopping.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $own.resources }}
          securityContext: {{ include "kubeshard.containerSecurity" $ }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $kubeconfigs }}
            - {name: clusters, mountPath: /etc/kubeshard/clusters, readOnly: true}
            {{- end }}
            {{- if $sources }}
            - {name: controllers, mountPath: /etc/kubeshard/controllers, readOnly: true}
            {{- end }}
            {{- if $hasCertificate }}
            - {name: certificates, mountPath: /etc/kubeshard/certificates, readOnly: true}
            {{- end }}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}  # client keys pass through it
        {{- if $kubeconfigs }}
        - name: clusters
          projected:
            defaultMode: 0440
            sources:
              {{- range $kubeconfigs }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- if $sources }}
        - {name: controllers, configMap: {name: {{ include "kubeshard.name" $ }}-controllers}}
        {{- end }}
        {{- if $hasCertificate }}
        - {name: certificates, secret: {secretName: {{ include "kubeshard.name" $ }}-webhook-tls, defaultMode: 0440}}
        {{- end }}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "kubeshard.selector" $this | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: http}
    {{- if $isWebhook }}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: {{ ternary "25%" 1 (eq $role "worker") }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kubeshard.selector" $this | nindent 6 }}
{{- end }}
