apiVersion: v2
name: rmr
description: Replicated block volumes for Kubernetes, through the CSI driver csi.rmr-nbd.io
type: application
version: 0.1.0
kubeVersion: ">=1.34.0-0"
keywords: [storage, csi, nbd, replication]
