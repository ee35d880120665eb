{{- /* What the webhook needs beyond its Deployment, which it shares with producers and workers. */}}
{{- with $webhooks := include "kubeshard.webhooks" . | fromJsonArray }}
{{- $this := list $ "webhook" }}
{{- $own := $.Values.webhook }}
{{- $name := print (include "kubeshard.name" $) "-webhook" }}
{{- $labels := include "kubeshard.selector" $this | fromYaml }}
{{- /* Cluster-wide names must differ between releases in different namespaces. */}}
{{- $configuration := print $name "." $.Release.Namespace }}
{{- if and $.Values.fleet.secrets (not $own.url) }}
{{- fail "the clusters in fleet.secrets cannot reach the webhook's Service: set webhook.url" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
{{- $roles := dict }}

{{- if $.Values.fleet.inCluster }}
{{- /*
The webhook fills in the configurations. The chart makes them, empty, so that uninstalling removes
them. The webhook may not create them, so a pod that is still stopping cannot bring them back.
*/}}
{{- range list "ValidatingWebhookConfiguration" "MutatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}
metadata: {{ dict "name" $configuration "labels" $labels | toJson }}
{{- end }}
{{- $rules := list (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations" "validatingwebhookconfigurations") "resourceNames" (list $configuration) "verbs" (list "get" "patch")) }}
{{- range $webhooks }}
{{- if hasPrefix "/convert/" . }}
{{- $rules = append $rules (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" (list (base .)) "verbs" (list "get" "patch")) }}
{{- end }}
{{- end }}
{{- $_ := set $roles "ClusterRole" $rules }}
{{- end }}

{{- if $own.certManager.enabled }}
{{- $issuer := $own.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "name" (print $name "-ca") }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "kubeshard.metadata" (list $ "webhook-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: kubeshard webhook authority
  duration: 87600h
  privateKey: {rotationPolicy: Never}  # so that replicas need not see a renewal at the same time
  secretName: {{ $name }}-ca
  issuerRef: {name: {{ $name }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "kubeshard.metadata" (list $ "webhook-ca") | nindent 2 }}
spec: {ca: {secretName: {{ $name }}-ca}}
{{- end }}
{{- $host := regexReplaceAll "^https://\\[?|\\]?(:[0-9]+)?/?$" $own.url "" }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  secretTemplate: {labels: {{ toJson $labels }}}
  issuerRef: {{ toJson $issuer }}
  dnsNames: {{ list (print $configuration ".svc") (ternary "" $host $isAddress) | compact | toJson }}
  {{- if $isAddress }}
  ipAddresses: [{{ quote $host }}]
  {{- end }}
{{- else }}
---
# The replicas keep their certificate authority here.
apiVersion: v1
kind: Secret
metadata: {{- include "kubeshard.metadata" $this | nindent 2 }}
{{- $_ := set $roles "Role" (list (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $name) "verbs" (list "get" "patch"))) }}
{{- end }}

{{- range $kind, $rules := $roles }}
{{- $metadata := dict "name" (print $.Release.Namespace ":" $name) "labels" $labels }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
