{{/* What a storage node's pod shares with its drain guard. */}}

{{- define "rmr.storagePod" -}}
{{ include "rmr.pod" . }}
# Pools record their members' addresses, and a pod's own would change.
hostNetwork: true
# rmr-stord takes up to 80 s to stop.
terminationGracePeriodSeconds: {{ add .Values.storage.stopWaitSeconds 90 }}
nodeSelector:
  {{ .Values.storage.label }}: "true"
tolerations: {{ toJson .Values.storage.tolerations }}
volumes:
  - name: data
    hostPath:
      path: {{ quote .Values.storage.dir }}
      type: {{ .Values.storage.createDir | ternary "DirectoryOrCreate" "Directory" }}
  - name: run
    hostPath:
      path: /run/rmr-stord
      type: DirectoryOrCreate
  {{- if .Values.storage.privileged }}
  - name: dev
    hostPath:
      path: /dev
  {{- end }}
  {{- include "rmr.keyVolume" . | nindent 2 }}
{{- end -}}

{{- define "rmr.checkReady" -}}
timeoutSeconds: 90
exec:
  command:
    - rmr-stord
    - check
    - ready
    {{- include "rmr.keyArgs" . | nindent 4 }}
{{- end -}}

{{- define "rmr.waitUntilSafe" -}}
lifecycle:
  preStop:
    exec:
      command:
        - rmr-stord
        - check
        - safe-to-stop
        - --wait={{ int .Values.storage.stopWaitSeconds }}s
        {{- include "rmr.keyArgs" . | nindent 8 }}
{{- end -}}

{{/* rmr.keepFolder refuses an upgrade after which every storage node would find no store. */}}
{{- define "rmr.keepFolder" -}}
{{- with lookup "apps/v1" "DaemonSet" .Release.Namespace (printf "%s-storage" .Release.Name) -}}
  {{- range .spec.template.spec.volumes -}}
    {{- if and (eq .name "data") (ne (clean .hostPath.path) (clean $.Values.storage.dir)) -}}
      {{- fail (printf "storage.dir is %s, and the data is in %s; set it to that, since the chart moves no data" $.Values.storage.dir .hostPath.path) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
