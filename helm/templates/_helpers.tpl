{{- define "kubeshard.name" -}}
{{ ternary .Release.Name (print .Release.Name "-kubeshard") (contains "kubeshard" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* These take a list of the root and a component. */}}
{{- define "kubeshard.selector" -}}
app.kubernetes.io/name: kubeshard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kubeshard.metadata" -}}
name: {{ include "kubeshard.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "kubeshard.selector" . | nindent 2 }}
{{- end }}

{{- define "kubeshard.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "kubeshard.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "kubeshard.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "kubeshard.redisUrl" -}}
{{- $own := print (include "kubeshard.name" .) "-valkey" -}}
name: KUBESHARD_REDIS_URL
valueFrom:
  secretKeyRef:
    name: {{ .Values.redis.existingSecret | default $own | quote }}
    key: {{ ternary .Values.redis.urlKey "url" (ne .Values.redis.existingSecret "") | quote }}
{{- end }}

{{/* The one that is given, else the one that an earlier install made, else a new one. */}}
{{- define "kubeshard.password" -}}
{{- $root := first . }}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (print (include "kubeshard.name" $root) "-" (last .)) }}
{{- (get $root.Values (last .)).password | default (dig "data" "password" "" $stored | b64dec) | default (randAlphaNum 32) }}
{{- end }}

{{/* Changes with a password that is given, so that those who use it restart together. */}}
{{- define "kubeshard.checksum" -}}
checksum/inputs: {{ list .Values.valkey.password .Values.dashboard.password .Values.declarations | toJson | sha256sum }}
{{- end }}

{{- define "kubeshard.settings" -}}
{{- $namespaces := ternary dict (dict "namespaces" (join "," .Values.namespaces)) (empty .Values.namespaces) }}
{{- merge (deepCopy .Values.settings) $namespaces (ternary (dict "hub" "in-cluster") dict (has "replication" .Values.controllers)) | toJson }}
{{- end }}

{{/* The chosen controllers' rules and CRDs, as JSON. */}}
{{- define "kubeshard.declared" -}}
{{- if not .Values.controllers }}{{ fail "choose what to run, as in --set 'controllers={podgroup}'" }}{{ end }}
{{- $all := dict "rules" list "crds" list }}
{{- $gang := get .Values.settings "gang-scheduler-name" | toString | lower }}
{{- range $name := .Values.controllers }}
  {{- $variant := "" }}
  {{- if and (eq $name "kubecluster") $gang }}{{ $variant = ternary "+volcano" "+gang" (eq $gang "volcano") }}{{ end }}
  {{- $bundled := $.Files.Get (print "generated/" $name $variant ".json") }}
  {{- if not (or $bundled (hasKey $.Values.declarations $name)) }}
    {{- fail (print "unknown controller " $name ": for one of your own, pass what `kubeshard chart-values` prints") }}
  {{- end }}
  {{- $declared := get $.Values.declarations $name | default ($bundled | default "{}" | fromJson) }}
  {{- if $.Values.namespaces }}
    {{- if not $declared.confinedRules }}
      {{- fail (print "controller " $name " works on whole clusters, or its values are old: leave `namespaces` empty, or run `kubeshard chart-values` again") }}
    {{- end }}
    {{- $declared = set (deepCopy $declared) "rules" $declared.confinedRules }}
  {{- end }}
  {{- range $declared.rules }}
    {{- if and (eq $name "replication") (eq .namespace "kcp-system") }}
      {{- $_ := set . "namespace" (get $.Values.settings "identity-namespace" | default .namespace) }}
    {{- end }}
  {{- end }}
  {{- range $part := keys $all }}
    {{- $_ := set $all $part (concat (get $all $part) (get $declared $part | default list) | default list) }}
  {{- end }}
{{- end }}
{{- $all | toJson }}
{{- end }}

{{/* Reading what `publish` allows. One namespace alone makes it a Role. */}}
{{- define "kubeshard.publishRules" -}}
{{- $entries := list }}
{{- range get .Values.settings "publish" | toString | nospace | splitList "," | compact }}
  {{- $parts := regexReplaceAll "^.*:|=.*$" . "" | splitList "@" }}
  {{- $entries = append $entries (list (first $parts) (rest $parts | join "")) }}
{{- end }}
{{- $rules := list }}
{{- range $entry := $entries }}
  {{- $namespace := last $entry }}
  {{- range $entries }}
    {{- if and (has (first .) (list (first $entry) "*")) (ne (last .) (last $entry)) }}{{ $namespace = "" }}{{ end }}
  {{- end }}
  {{- $named := first $entry | replace "*" "*.*" | splitList "." }}
  {{- range $role, $verbs := dict "producer" (list "list" "watch") "worker" (list "get" "list") }}
    {{- $rule := dict "apiGroups" (list (rest $named | join ".")) "resources" (list (first $named)) "verbs" $verbs }}
    {{- $rules = append $rules (dict "role" $role "hub" false "namespace" $namespace "rule" $rule) }}
  {{- end }}
{{- end }}
{{- $rules | toJson }}
{{- end }}
