FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/millrace ./cmd/millrace \
    && install -d -o 65532 -g 65532 /out/data && install -d -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
ENV MILLRACE_LISTEN=0.0.0.0:9092 MILLRACE_HTTP=0.0.0.0:8080
EXPOSE 9092 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["/millrace", "health"]
ENTRYPOINT ["/millrace"]
# The advertised address is not in ENV, where every agent of a cluster would inherit the same one.
CMD ["dev", "--data", "/data", "--advertise", "127.0.0.1:9092"]
