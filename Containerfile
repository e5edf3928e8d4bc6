# The image that the Helm chart runs. docs/kubernetes.md says how to build and push it.
ARG GO_IMAGE=docker.io/library/golang:1.26-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM $GO_IMAGE AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libibverbs-dev librdmacm-dev
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG VERSION
RUN CGO_ENABLED=1 go build -o /out/ -ldflags "-s -w -X github.com/rmr-nbd/rmr/internal/cli.version=$VERSION" \
    ./cmd/rmr-csi ./cmd/rmr-nbd ./cmd/rmr-stord

FROM $BASE_IMAGE
# The node plugin formats, mounts and grows file systems. The RDMA libraries are loaded on demand.
RUN apt-get update && \
    apt-get install -y --no-install-recommends e2fsprogs xfsprogs mount util-linux kmod ibverbs-providers librdmacm1 && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=build /out/ /usr/bin/
ENTRYPOINT ["rmr-csi"]
