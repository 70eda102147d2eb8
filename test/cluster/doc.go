// Package cluster tests the millrace program as its users run it: as processes, on real etcd and MinIO,
// with real clients. Its tests need the build tag `servers`.
package cluster
