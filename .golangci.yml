version: "2"

run:
  timeout: 15m
  build-tags:
    - bench
    - servers
    - clients
    - ecosystem
    - faults
    - infra

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - misspell
    - nolintlint
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # errors from Close and from printing

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
