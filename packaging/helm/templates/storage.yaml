{{- if .Values.storage.enabled }}
{{- include "rmr.keepFolder" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rmr.metadata" (list . "storage") | nindent 2 }}
spec:
  # A pod is ready once its members have caught up, so an update waits for each resync.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rmr.selector" (list . "storage") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rmr.labels" (list . "storage") | nindent 8 }}
    spec:
      {{- include "rmr.storagePod" . | nindent 6 }}
      priorityClassName: system-node-critical
      containers:
        - name: rmr-stord
          {{- include "rmr.image" . | nindent 10 }}
          command: [rmr-stord, serve]
          args:
            - --listen={{ .Values.storage.listenEverywhere | ternary "" "[$(HOST_IP)]" }}:{{ int .Values.storage.port }}
            - --zone=$(ZONE)
            - --log-level={{ .Values.logLevel }}
            {{- include "rmr.keyArgs" . | nindent 12 }}
            {{- range .Values.storage.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: RMR_RUN_DIR
              value: /run/rmr-stord
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            {{- include "rmr.zoneVariable" . | nindent 12 }}
          # This is no readiness probe, because an update deletes all unready pods at once.
          startupProbe:
            periodSeconds: 10
            failureThreshold: 100000000  # No resync is too long.
            {{- include "rmr.checkReady" . | nindent 12 }}
          {{- include "rmr.waitUntilSafe" . | nindent 10 }}
          securityContext:
            {{- if .Values.storage.privileged }}
            privileged: true
            {{- else }}
            {{- include "rmr.confined" . | nindent 12 }}
              # Without it, memory reclaim can deadlock on a host that also uses volumes.
              add: [SYS_RESOURCE]
            {{- end }}
          resources: {{ toJson .Values.storage.resources }}
          volumeMounts:
            - name: data
              mountPath: /var/lib/rmr
            - name: run
              mountPath: /run/rmr-stord
            {{- if .Values.storage.privileged }}
            - name: dev
              mountPath: /dev
            {{- end }}
            {{- include "rmr.keyMount" . | nindent 12 }}
{{- end }}
