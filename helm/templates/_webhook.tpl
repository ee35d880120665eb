{{/* The paths of the chosen controllers' webhooks, as JSON. If there are none, none is deployed. */}}
{{- define "kubeshard.webhooks" -}}
{{- $paths := list }}
{{- range $name := .Values.controllers }}
  {{- $bundled := $.Files.Get (print "generated/" $name ".json") }}
  {{- if not $bundled }}
    {{- $paths = concat $paths (dig $name "webhooks" list $.Values.declarations) }}
  {{- else if $.Values.webhook.validateSpecs }}
    {{- $paths = concat $paths (dig "webhooks" list (fromJson $bundled)) }}
  {{- end }}
{{- end }}
{{- $paths | uniq | toJson }}
{{- end }}

{{/* The variables that only the webhook's pods have. */}}
{{- define "kubeshard.webhookVariables" -}}
- {name: KUBESHARD_WEBHOOK_NAME, value: {{ print .Release.Namespace "/" (include "kubeshard.name" .) "-webhook" | quote }}}
- {name: KUBESHARD_WEBHOOK_URL, value: {{ quote .Values.webhook.url }}}
- {name: KUBESHARD_VALIDATE_SPECS, value: {{ quote .Values.webhook.validateSpecs }}}
{{- if .Values.webhook.certManager.enabled }}
- {name: KUBESHARD_WEBHOOK_CERTIFICATES, value: /etc/kubeshard/certificates}
{{- end }}
{{- end }}
