# From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t vagus .
#   docker run --name vagus -p 127.0.0.1:7470:7470 -p 4317:4317 -p 4318:4318 -v vagus:/data vagus
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/vagus ./cmd/vagus && mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/vagus /usr/local/bin/vagus
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV VAGUS_DATA=/data
VOLUME /data
EXPOSE 7470 4317 4318
ENTRYPOINT ["/usr/local/bin/vagus"]
CMD ["serve", "--expose", "--http-addr", "0.0.0.0:7470"]
