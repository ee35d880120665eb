{{- /* They are kept, since deleting a CRD would delete every object of its kind. */}}
{{- if and .Values.crds.install .Values.fleet.inCluster }}
{{- range (include "kubeshard.declared" . | fromJson).crds | uniq }}
{{- include "kubeshard.kept" (list $ "crd" .) }}
{{- end }}
{{- end }}
