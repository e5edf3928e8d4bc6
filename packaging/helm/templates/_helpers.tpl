{{- define "rmr.driver" -}}csi.rmr-nbd.io{{- end -}}

{{/* rmr.selector and rmr.labels take a list of the root and a component's name. */}}
{{- define "rmr.selector" -}}
app.kubernetes.io/name: rmr
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "rmr.labels" -}}
{{ include "rmr.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* rmr.metadata names an object of the release's namespace after its component. */}}
{{- define "rmr.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "rmr.labels" . | nindent 2 }}
{{- end -}}

{{/* rmr.snapshots is "true" or empty. */}}
{{- define "rmr.snapshots" -}}
{{- $setting := toString .Values.snapshots.enabled -}}
{{- $hasAPI := .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" -}}
{{- if or (eq $setting "true") (and (eq $setting "auto") $hasAPI) }}true{{ end -}}
{{- end -}}

{{/* rmr.members is the addresses of the storage nodes, as a JSON array. */}}
{{- define "rmr.members" -}}
{{- $members := list -}}
{{- range .Values.members -}}
  {{- $members = append $members (trim .) -}}
{{- end -}}
{{- if and (not $members) (not .Values.storage.enabled) -}}
  {{- fail "members is empty; with storage.enabled=false, list the address of each storage node in it" -}}
{{- end -}}
{{- if not $members -}}
  {{- $members = include "rmr.labelledHosts" . | fromJsonArray -}}
{{- end -}}
{{- if not $members -}}
  {{- fail (printf "no storage host was found; run 'kubectl label node HOST %s=true' for each, or list their addresses in members, which 'helm template' always needs" .Values.storage.label) -}}
{{- end -}}
{{- toJson $members -}}
{{- end -}}

{{/* rmr.labelledHosts asks the cluster. A host's first internal address is its pods' status.hostIP. */}}
{{- define "rmr.labelledHosts" -}}
{{- $members := list -}}
{{- range (lookup "v1" "Node" "" "").items -}}
  {{- if eq (get (.metadata.labels | default dict) $.Values.storage.label) "true" -}}
    {{- if and (eq $.Values.zone "host") (gt (len .metadata.name) 64) -}}
      {{- fail (printf "the name of the storage host %s is too long for a zone, which has at most 64 characters; set zone to none or label" .metadata.name) -}}
    {{- end -}}
    {{- $host := "" -}}
    {{- range .status.addresses -}}
      {{- if and (eq .type "InternalIP") (not $host) }}{{ $host = .address }}{{ end -}}
    {{- end -}}
    {{- if not $host -}}
      {{- fail (printf "the storage host %s has no internal address; list the storage nodes in members" .metadata.name) -}}
    {{- end -}}
    {{- if contains ":" $host }}{{ $host = printf "[%s]" $host }}{{ end -}}
    {{- $members = append $members (printf "%s:%d" $host (int $.Values.storage.port)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $members -}}
{{- end -}}

{{/* rmr.pod begins every pod's spec. Only the sidecars get a token, from a volume of their own. */}}
{{- define "rmr.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "rmr.image" -}}
image: {{ required "image is not set; build one from the Containerfile, push it, and give --set image=REGISTRY/rmr:TAG" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{- define "rmr.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile:
  type: RuntimeDefault
capabilities:
  drop: [ALL]
{{- end -}}

{{- define "rmr.zoneVariable" -}}
- name: ZONE
  {{- if eq .Values.zone "none" }}
  value: ""
  {{- else }}
  valueFrom:
    fieldRef:
      fieldPath: {{ eq .Values.zone "host" | ternary "spec.nodeName" "metadata.labels['topology.kubernetes.io/zone']" }}
  {{- end }}
{{- end -}}

{{- define "rmr.keyArgs" -}}
- --key-file=/run/rmr-key/key
- --encrypt={{ .Values.encrypt }}
{{- end -}}

{{- define "rmr.keyMount" -}}
- name: key
  mountPath: /run/rmr-key
  readOnly: true
{{- end -}}

{{- define "rmr.keyVolume" -}}
- name: key
  secret:
    secretName: {{ .Values.existingSecret | default (printf "%s-key" .Release.Name) | quote }}
    defaultMode: 288  # 0440; the programs refuse a key that others can read
    items:
      - key: key
        path: key
{{- end -}}
