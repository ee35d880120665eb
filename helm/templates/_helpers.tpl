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

{{/* OpenShift gives each namespace its own ids, and refuses a pod that names others. */}}
{{- define "kubeshard.podSecurity" -}}
runAsNonRoot: true
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
{{- end }}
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

{{/*
A component's password: the one that is given, else the one that an earlier install made, else a new
one. Without a cluster to ask, each render would make another, so it is left empty for passwords.yaml.
*/}}
{{- define "kubeshard.password" -}}
{{- $root := first . }}
{{- $password := (get $root.Values (last .)).password }}
{{- if and (not $password) (lookup "v1" "Secret" $root.Release.Namespace "") }}
  {{- $stored := lookup "v1" "Secret" $root.Release.Namespace (print (include "kubeshard.name" $root) "-" (last .)) }}
  {{- $password = dig "data" "password" "" $stored | b64dec | default (randAlphaNum 32) }}
{{- end }}
{{- $password }}
{{- end }}

{{/* What a component's Secret holds, as JSON. Each %s stands for the password. */}}
{{- define "kubeshard.secretKeys" -}}
{{- $keys := dict "password" "%s" }}
{{- if eq (last .) "valkey" }}
  {{- $_ := set $keys "url" (print "redis://:%s@" (include "kubeshard.name" (first .)) "-valkey:6379/0") }}
  {{- $_ := set $keys "valkey.conf" "requirepass %s\n" }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{- define "kubeshard.secret" -}}
apiVersion: v1
kind: Secret
metadata: {{- include "kubeshard.metadata" . | nindent 2 }}
{{- if $password := include "kubeshard.password" . }}
data:
  {{- range $key, $format := include "kubeshard.secretKeys" . | fromJson }}
  {{ $key }}: {{ printf $format $password | b64enc }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Renders a cluster-wide object that must outlive the release, unless something else has made it.
It takes a list of the root, a component and the object.
*/}}
{{- define "kubeshard.kept" -}}
{{- $root := first . }}
{{- $object := last . }}
{{- $present := lookup $object.apiVersion $object.kind "" $object.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $present }}
{{- $owner := print (get $notes "meta.helm.sh/release-namespace") "/" (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $present) (eq $owner (print $root.Release.Namespace "/" $root.Release.Name)) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $labels := include "kubeshard.selector" (initial .) | fromYaml }}
---
{{ merge $object (dict "metadata" (dict "annotations" $keep "labels" $labels)) | toYaml }}
{{- end }}
{{- end }}

{{/* Changes with a password that is given, so that those who use it restart together. */}}
{{- define "kubeshard.checksum" -}}
checksum/inputs: {{ list .Values.valkey.password .Values.dashboard.password .Values.declarations | toJson | sha256sum }}
{{- end }}

{{- define "kubeshard.settings" -}}
{{- $namespaces := ternary dict (dict "namespaces" (join "," .Values.namespaces)) (empty .Values.namespaces) }}
{{- merge (deepCopy .Values.settings) $namespaces (ternary (dict "hub" "in-cluster") dict (has "replication" .Values.controllers)) | toJson }}
{{- end }}

{{/* The pods would refuse to start without these, which is better learnt before they replace others. */}}
{{- define "kubeshard.checkInitImages" -}}
{{- $settings := .Values.settings }}
{{- $types := get $settings "enable-scheme" | toString | lower | nospace | splitList "," | compact }}
{{- range $types | default (ternary list (list "slurm") (not (empty (get $settings "pbspro-init-image")))) }}
  {{- if and (has . (list "slurm" "pbspro")) (not (get $settings (print . "-init-image"))) }}
    {{- fail (print "kubecluster has no default images: set settings." . "-init-image to an init image, or to none if the main image holds the programs") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The chosen controllers' rules and CRDs, as JSON. */}}
{{- define "kubeshard.declared" -}}
{{- if not .Values.controllers }}{{ fail "choose what to run, as in --set 'controllers={podgroup}'" }}{{ end }}
{{- $all := dict "rules" list "crds" list }}
{{- $gang := get .Values.settings "gang-scheduler-name" | toString | lower }}
{{- if has "kubecluster" .Values.controllers }}{{ include "kubeshard.checkInitImages" . }}{{ end }}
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
