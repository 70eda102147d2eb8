// Package ecosystem runs Apache Kafka's own tools, Streams, Connect and MirrorMaker 2, unchanged, against
// agents on real MinIO and etcd: `make test-ecosystem`. Its tests run one at a time, since each starts JVMs.
package ecosystem
