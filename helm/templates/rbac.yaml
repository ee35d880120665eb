{{- $name := include "kubeshard.name" . }}
{{- $all := (include "kubeshard.declared" . | fromJson).rules }}
{{- if has "replication" .Values.controllers }}
{{- $all = concat $all (include "kubeshard.publishRules" . | fromJsonArray) }}
{{- end }}
{{- range .Values.rbac.extraRules }}
{{- $all = append $all (dict "role" "worker" "hub" false "namespace" (ternary "" "*" (empty $.Values.namespaces)) "rule" .) }}
{{- end }}
{{- $isHub := eq (include "kubeshard.settings" . | fromJson).hub "in-cluster" }}
{{- range $role := list "producer" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubeshard.metadata" (list $ $role) | nindent 2 }}
{{- $byNamespace := dict }}
{{- range $all }}
{{- if and $.Values.fleet.inCluster (eq .role $role) (or $isHub (not .hub)) }}
{{- $rule := .rule }}
{{- range ternary $.Values.namespaces (list .namespace) (eq .namespace "*") }}
{{- $_ := set $byNamespace . (append (get $byNamespace . | default list) $rule | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $namespace, $rules := $byNamespace }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "") }}
{{- /* Cluster-wide names must differ between releases in different namespaces. */}}
{{- $metadata := dict "name" (print $.Release.Namespace ":" $name "-" $role) "labels" (include "kubeshard.selector" (list $ $role) | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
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
  - {kind: ServiceAccount, name: {{ $name }}-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
