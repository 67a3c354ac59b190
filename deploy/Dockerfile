# From the repository's root: docker build -f deploy/Dockerfile -t residuum .
# The build image needs Rust, g++ and apt. The runtime image needs only glibc and libgcc.
ARG BUILD_IMAGE=docker.io/library/rust:1.100-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
# Debian drops old versions from its archive, so a pin would break the build.
# hadolint ignore=DL3008
RUN python3 -c 'import ensurepip' || { \
        apt-get update && \
        apt-get install --yes --no-install-recommends python3-venv && \
        rm -rf /var/lib/apt/lists/*; }
WORKDIR /source
COPY pyproject.toml ./
COPY scripts/common.sh scripts/with-nvcc scripts/
# A layer of its own, so that a change to the sources does not fetch nvcc again.
RUN scripts/with-nvcc true
COPY Cargo.toml Cargo.lock build.rs ./
COPY kernels kernels
COPY src src
ARG RESIDUUM_CUDA_ARCHS=80,90
RUN scripts/with-nvcc cargo build --release --locked

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Residuum" \
      org.opencontainers.image.description="Sparse solvers and splines on the GPU, over HTTP" \
      org.opencontainers.image.licenses="MIT"
COPY --from=build /source/target/release/residuum /usr/local/bin/residuum
COPY LICENSE /usr/share/doc/residuum/LICENSE
# The container runtime mounts the host's driver. Some Kubernetes hosts put it in /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RESIDUUM_LISTEN=0.0.0.0:8080 \
    RESIDUUM_LOG_FORMAT=json
USER 65532:65532
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["/usr/local/bin/residuum", "health"]
ENTRYPOINT ["/usr/local/bin/residuum"]
CMD ["serve"]
