{{- if and .Values.storage.enabled .Values.storage.drainGuard.enabled }}
# A drain ignores the pods of a DaemonSet, so each storage host has a guard that the drain must
# evict. A guard is ready while its host's members are complete, and an evicted one has nowhere to
# go until its host is uncordoned. So the budget admits the next drain only after the resync.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rmr.metadata" (list . "drain-guard") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rmr.selector" (list . "drain-guard") | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rmr.metadata" (list . "drain-guard") | nindent 2 }}
spec:
  replicas: {{ .Values.storage.drainGuard.replicas | default (include "rmr.members" . | fromJsonArray | len) }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rmr.selector" (list . "drain-guard") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rmr.labels" (list . "drain-guard") | nindent 8 }}
    spec:
      {{- include "rmr.storagePod" . | nindent 6 }}
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "rmr.selector" (list . "drain-guard") | nindent 18 }}
      containers:
        - name: guard
          {{- include "rmr.image" . | nindent 10 }}
          command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
          readinessProbe:
            periodSeconds: 15
            failureThreshold: 1
            {{- include "rmr.checkReady" . | nindent 12 }}
          {{- include "rmr.waitUntilSafe" . | nindent 10 }}
          securityContext:
            {{- include "rmr.confined" . | nindent 12 }}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          volumeMounts:
            - name: data
              mountPath: /var/lib/rmr
              readOnly: true
            - name: run
              mountPath: /run/rmr-stord
              readOnly: true
            {{- include "rmr.keyMount" . | nindent 12 }}
{{- end }}
