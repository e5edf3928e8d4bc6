{{- if not .Values.existingSecret }}
{{- if not .Values.storage.enabled }}
{{- fail "existingSecret is empty; storage nodes outside the cluster have a key already, so run 'kubectl create secret generic NAME --from-file=key=FILE' and name that Secret" }}
{{- end }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-key" .Release.Name) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "rmr.metadata" (list . "key") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- if $kept }}
  key: {{ $kept.data.key }}
  {{- else }}
  key: {{ randBytes 32 | b64dec | printf "rtrs-key-1:%x\n" | b64enc }}
  {{- end }}
{{- end }}
