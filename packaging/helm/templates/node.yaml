{{- $kubelet := clean .Values.node.kubeletDir }}
{{- $own := printf "%s/plugins/%s" $kubelet (include "rmr.driver" .) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rmr.metadata" (list . "node") | nindent 2 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0  # A host's devices have one plugin.
      maxUnavailable: 1
  minReadySeconds: 10  # An image that crashes stops the update at the first host.
  selector:
    matchLabels:
      {{- include "rmr.selector" (list . "node") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rmr.labels" (list . "node") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: rmr-csi
    spec:
      {{- include "rmr.pod" . | nindent 6 }}
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 45
      # The nbd driver is configured through the host's network namespace.
      hostNetwork: true
      # A mkfs or mount that waits for a device must be able to outlive its container, or else
      # no successor could start and serve that device. --tools-cgroup has the same purpose.
      hostPID: true
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.node.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.node.tolerations }}
      {{- if .Values.node.loadModules }}
      initContainers:
        - name: modules
          {{- include "rmr.image" . | nindent 10 }}
          command: [modprobe, --all, nbd, loop]
          securityContext:
            privileged: true
          volumeMounts:
            - name: modules
              mountPath: /lib/modules
              readOnly: true
      {{- end }}
      containers:
        - name: rmr-csi
          {{- include "rmr.image" . | nindent 10 }}
          command: [rmr-csi, node]
          args:
            - --endpoint=unix://{{ $own }}/csi.sock
            - --state-dir={{ $own }}/state
            - --registration-dir={{ $kubelet }}/plugins_registry
            - --tools-cgroup=/sys/fs/cgroup/rmr-csi
            - --node-id=$(NODE_NAME)
            - --zone=$(ZONE)
            - --log-level={{ .Values.logLevel }}
            {{- include "rmr.keyArgs" . | nindent 12 }}
            {{- range .Values.node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- include "rmr.zoneVariable" . | nindent 12 }}
          securityContext:
            privileged: true
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            - name: kubelet
              mountPath: {{ $kubelet }}
              mountPropagation: Bidirectional
            - name: dev
              mountPath: /dev
            - name: sys
              mountPath: /sys
            - name: run
              mountPath: /run/rmr
            {{- include "rmr.keyMount" . | nindent 12 }}
      volumes:
        - name: kubelet
          hostPath:
            path: {{ $kubelet }}
            type: Directory
        - name: dev
          hostPath:
            path: /dev
        - name: sys
          hostPath:
            path: /sys
        - name: run
          hostPath:
            path: /run/rmr
            type: DirectoryOrCreate
        {{- if .Values.node.loadModules }}
        - name: modules
          hostPath:
            path: /lib/modules
        {{- end }}
        {{- include "rmr.keyVolume" . | nindent 8 }}
