{{- if and (include "rmr.snapshots" .) .Values.snapshots.class.create }}
{{- with .Values.snapshots.class }}
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote .name }}
  labels:
    {{- include "rmr.labels" (list $ "driver") | nindent 4 }}
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: {{ quote .default }}
driver: {{ include "rmr.driver" $ }}
deletionPolicy: {{ .deletionPolicy }}
{{- end }}
{{- end }}
