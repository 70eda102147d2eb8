// Package infra tests the ways to deploy Millrace: the Terraform modules, on mocks and on moto, etcd's
// start-up script, and the local cluster. Its tests carry the build tag infra; run `make test-infra`.
package infra
