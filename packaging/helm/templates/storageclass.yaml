{{- with .Values.storageClass }}
{{- if .create }}
{{- $needed := .parameters.copies | default 2 | int }}
{{- if eq (toString .parameters.witness) "true" }}{{ $needed = add1 $needed }}{{ end }}
{{- $members := include "rmr.members" $ | fromJsonArray }}
{{- if lt (len $members) $needed }}
{{- fail (printf "a volume of the StorageClass needs %d storage nodes, and the cluster has %d; add some, or change storageClass.parameters.copies" $needed (len $members)) }}
{{- end }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .name }}
  labels:
    {{- include "rmr.labels" (list $ "driver") | nindent 4 }}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{ quote .default }}
provisioner: {{ include "rmr.driver" $ }}
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy }}
volumeBindingMode: {{ .volumeBindingMode }}
{{- with .mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .parameters }}
parameters:
  {{- range $name, $value := . }}
  {{- /* quote alone would write a million as 1e+06. */}}
  {{ $name }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
