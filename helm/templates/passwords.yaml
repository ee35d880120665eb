{{- /* A render without a cluster, as by Argo CD, leaves generated passwords out. This Job fills them in. */}}
{{- $name := include "kubeshard.name" . }}
{{- $secrets := dict }}
{{- range $component, $used := dict "valkey" (not .Values.redis.existingSecret) "dashboard" .Values.dashboard.enabled }}
{{- if and $used (not (include "kubeshard.password" (list $ $component))) }}
{{- $_ := set $secrets (print $name "-" $component) (include "kubeshard.secretKeys" (list $ $component) | fromJson) }}
{{- end }}
{{- end }}
{{- if $secrets }}
{{- $this := list . "passwords" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ keys $secrets | sortAlpha | toJson }}, verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-passwords}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-passwords, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{- $metadata := include "kubeshard.metadata" $this | fromYaml }}
{{- /* A Job's pod cannot be edited, so other values make another Job. */}}
{{- $_ := set $metadata "name" (print (trunc 54 $metadata.name | trimSuffix "-") "-" (list .Values .Chart.Version | toJson | sha256sum | trunc 8)) }}
{{- /* As a hook it runs in each of Argo CD's syncs, and is not missed once it has been removed. */}}
{{- $_ := set $metadata "annotations" (dict "argocd.argoproj.io/hook" "Sync") }}
metadata: {{ toJson $metadata }}
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {{- include "kubeshard.selector" $this | nindent 8 }}
    spec:
      {{- mergeOverwrite (dict "securityContext" (include "kubeshard.podSecurity" . | fromYaml)) .Values.producer.pod | toYaml | nindent 6 }}
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}-passwords
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: passwords
          {{- include "kubeshard.image" . | nindent 10 }}
          command: [python, -m, kubeshard_cli.chart_passwords]
          args: [{{ quote .Release.Namespace }}, {{ toJson $secrets | quote }}]
          resources: {{ toJson .Values.producer.resources }}
          securityContext: {{ include "kubeshard.containerSecurity" . }}
{{- end }}
