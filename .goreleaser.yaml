version: 2
project_name: millrace

builds:
  - main: ./cmd/millrace
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true] # whatever the machine's GOFLAGS say
    ldflags: [-s -w] # Go stamps the version itself, from the tag
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, docs/*]

checksum:
  name_template: checksums.txt
