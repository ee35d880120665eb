{{- /* It is kept, since the Secrets that replication stores in it outlive the release. */}}
{{- $name := get .Values.settings "identity-namespace" | default "kcp-system" }}
{{- if and (has "replication" .Values.controllers) .Values.fleet.inCluster (ne $name .Release.Namespace) }}
{{- $namespace := dict "apiVersion" "v1" "kind" "Namespace" "metadata" (dict "name" $name) }}
{{- include "kubeshard.kept" (list . "identities" $namespace) }}
{{- end }}
