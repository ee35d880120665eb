{{- /* They are kept, since deleting a CRD would delete every object of its kind. */}}
{{- if and .Values.crds.install .Values.fleet.inCluster }}
{{- range (include "kubeshard.declared" . | fromJson).crds | uniq }}
{{- with dig "spec" "conversion" "webhook" "clientConfig" "service" dict . }}
{{- if has (get . "path") (include "kubeshard.webhooks" $ | fromJsonArray) }}
{{- $_ := mergeOverwrite . (dict "namespace" $.Release.Namespace "name" (print (include "kubeshard.name" $) "-webhook")) }}
{{- end }}
{{- end }}
{{- include "kubeshard.kept" (list $ "crd" .) }}
{{- end }}
{{- end }}
