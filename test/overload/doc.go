// Package overload asks more of a real agent than it can do, and checks that its memory stays bounded
// and that other clients are still served. Its tests have the build tag servers, and need Linux.
package overload
