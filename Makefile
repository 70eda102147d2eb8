# run, build and test need only Go. The rest need what `make tools` installs.

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/millrace-tools
GOLANGCI_LINT := $(or $(shell command -v golangci-lint),$(TOOLS)/golangci-lint/bin/golangci-lint)

# Keep SDKs and servers under test from calling out.
TEST_ENV := AWS_EC2_METADATA_DISABLED=true MINIO_UPDATE=off CHECKPOINT_DISABLE=1

# tagged lists the packages that have tests behind a build tag.
tagged = $(sort $(dir $(shell grep -rlE '^//go:build.* $(1)( |$$)' --include='*_test.go' .)))

.PHONY: run cluster build test test-race test-kafka test-servers test-clients test-ecosystem test-faults test-faults-stores test-infra bench lint tools

# A broker on 127.0.0.1:9092 with its own etcd and bucket.
run:
	go run ./cmd/millrace dev

# MinIO, etcd and three agents in three zones, on 127.0.0.1:9092 to 9094.
cluster: build
	@localstack/cluster.sh bin/millrace

build:
	go build -o bin/millrace ./cmd/millrace

test:
	$(TEST_ENV) go test ./...

# The unit tests of all that runs goroutines, and one seed of the fault suite, under the race detector. It needs a C compiler.
test-race:
	$(TEST_ENV) go test -race -timeout 20m $$(go list ./... | grep -vE '/test/|/metadata/state|/internal/table')
	$(TEST_ENV) FAULTS_RACE=1 FAULTS_SEEDS=3 go test -count=1 -timeout 0 -v -tags faults -run ^TestFaults ./test/faults/

# The conformance suite on Apache Kafka, which shows that its expectations are right.
test-kafka:
	$(TEST_ENV) CONFORMANCE_TARGET=kafka go test -count=1 ./test/conformance/
	$(TEST_ENV) CONFORMANCE_TARGET=kafka3 go test -count=1 -run ^TestVersions ./test/conformance/

# Real etcd, real MinIO and outside programs. Go's test cache cannot see those, hence -count=1.
test-servers:
	$(TEST_ENV) go test -count=1 -timeout 20m -tags servers $(call tagged,servers)

# The same scenarios with every client library.
test-clients:
	$(TEST_ENV) go test -count=1 -timeout 20m -tags clients ./test/clients/

# Kafka's own tools, Streams and Connect.
test-ecosystem:
	$(TEST_ENV) go test -count=1 -timeout 20m -tags ecosystem ./test/ecosystem/

# Clients against a cluster that is being broken. FAULTS_SEEDS=1-100 is the long run.
test-faults:
	$(TEST_ENV) go test -count=1 -timeout 0 -v -tags faults -run ^TestFaults ./test/faults/

# One short seed, with its loss of etcd and its recovery, on the emulators of Google's and Azure's stores.
test-faults-stores: faults-on-gs faults-on-azblob

faults-on-%:
	$(TEST_ENV) FAULTS_STORE=$* FAULTS_SEEDS=4 FAULTS_SECONDS=24 go test -count=1 -timeout 0 -v -tags faults -run ^TestFaults ./test/faults/

# Terraform on mocks and on moto, etcd's script, the Helm chart, and the local cluster. They mostly wait, so all run at once.
test-infra:
	$(TEST_ENV) go test -count=1 -timeout 20m -parallel 4 -tags infra ./test/infra/

# Millrace and Apache Kafka side by side, for about 50 minutes. REWRITE_DOCS=1 puts the figures in the manual.
bench:
	$(TEST_ENV) go test -count=1 -timeout 2h -v -tags bench ./test/bench/

# The cache holds findings by path, so one that is shared with another checkout reports that one's files.
lint:
	GOLANGCI_LINT_CACHE=$(CURDIR)/.tools/lint-cache $(GOLANGCI_LINT) run ./...

tools:
	bash .ci/install
