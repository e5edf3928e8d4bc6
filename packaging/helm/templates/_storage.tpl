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
      type: DirectoryOrCreate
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

{{- define "rmr.storageChecks" -}}
readinessProbe:
  periodSeconds: 15
  timeoutSeconds: 90
  failureThreshold: 1
  exec:
    command:
      - rmr-stord
      - check
      - ready
      {{- include "rmr.keyArgs" . | nindent 6 }}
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
