{{/* rmr.sidecar takes the root and a sidecar's name. It ends with the arguments, so that more can follow. */}}
{{- define "rmr.sidecar" -}}
{{- $values := (first .).Values -}}
- name: {{ last . }}
  image: {{ get $values.sidecars (last .) | quote }}
  imagePullPolicy: {{ $values.imagePullPolicy }}
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext:
    {{- include "rmr.confined" . | nindent 4 }}
  resources: {{ toJson $values.sidecars.resources }}
  env:
    - name: NAMESPACE
      valueFrom:
        fieldRef:
          fieldPath: metadata.namespace
    - name: POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
  volumeMounts:
    - name: socket
      mountPath: /run/csi
    - name: token
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
  args:
    - --csi-address=/run/csi/csi.sock
    - --timeout=2m
    - --retry-interval-max=30s
    - --leader-election
    - --leader-election-namespace=$(NAMESPACE)
{{- end -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rmr.metadata" (list . "controller") | nindent 2 }}
spec:
  # Each sidecar elects its own leader, so a second replica would split a volume's calls between
  # two controllers. The election keeps a pod on a lost host from working beside its successor.
  replicas: 1
  # Recreate would wait for a pod on a dead host, which never ends.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rmr.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rmr.labels" (list . "controller") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: rmr-csi
    spec:
      {{- include "rmr.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-controller
      priorityClassName: system-cluster-critical
      hostNetwork: {{ .Values.controller.hostNetwork }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.controller.nodeSelector | toJson }}
      tolerations:
        # No volume leaves a dead host until the controller has.
        {{- range list "not-ready" "unreachable" }}
        - key: node.kubernetes.io/{{ . }}
          operator: Exists
          effect: NoExecute
          tolerationSeconds: 15
        {{- end }}
        {{- range .Values.controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      containers:
        - name: rmr-csi
          {{- include "rmr.image" . | nindent 10 }}
          command: [rmr-csi, controller]
          args:
            - --endpoint=unix:///run/csi/csi.sock
            - --log-level={{ .Values.logLevel }}
            {{- include "rmr.keyArgs" . | nindent 12 }}
            {{- range include "rmr.members" . | fromJsonArray }}
            - {{ printf "--member=%s" . | quote }}
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: RMR_RUN_DIR
              value: /run/rmr/control
          securityContext:
            {{- include "rmr.confined" . | nindent 12 }}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - name: socket
              mountPath: /run/csi
            - name: run
              mountPath: /run/rmr
            {{- include "rmr.keyMount" . | nindent 12 }}
        {{- include "rmr.sidecar" (list . "provisioner") | nindent 8 }}
            - --default-fstype=ext4
            {{- if .Values.controller.capacity }}
            - --enable-capacity
            - --capacity-ownerref-level=2
            {{- end }}
        {{- include "rmr.sidecar" (list . "attacher") | nindent 8 }}
        {{- include "rmr.sidecar" (list . "resizer") | nindent 8 }}
            # Volumes grow while they are in use, so it need not watch every pod.
            - --handle-volume-inuse-error=false
        {{- if include "rmr.snapshots" . }}
        {{- include "rmr.sidecar" (list . "snapshotter") | nindent 8 }}
            - --feature-gates=CSIVolumeGroupSnapshot=false
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
        - name: run
          emptyDir: {}
        {{- include "rmr.keyVolume" . | nindent 8 }}
        - name: token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
              - configMap:
                  name: kube-root-ca.crt
