// Package upgrade runs the released build, made from git, beside this tree's, and has this tree's open
// what the released one stored. It needs etcd, MinIO and kcat.
package upgrade
