// Package storage tests the life of stored data from outside: real agents, real clients, and under the
// build tag servers also real etcd, MinIO and Apache Kafka.
package storage
