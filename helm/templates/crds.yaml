{{- if and .Values.crds.install .Values.fleet.inCluster }}
{{- range (include "kubeshard.declared" . | fromJson).crds | uniq }}
{{- $present := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $present }}
{{- $owner := print (get $notes "meta.helm.sh/release-namespace") "/" (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $present) (eq $owner (print $.Release.Namespace "/" $.Release.Name)) }}
{{- /* Deleting a CRD would delete every object of its kind. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
---
{{ merge . (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
