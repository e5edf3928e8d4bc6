apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "rmr.driver" . }}
  labels:
    {{- include "rmr.labels" (list . "driver") | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  storageCapacity: {{ .Values.controller.capacity }}
  volumeLifecycleModes: [Persistent]
