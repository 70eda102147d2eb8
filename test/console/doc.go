// Package console tests the web console in real Chromium, and the alert rules with promtool. Its tests
// need the build tag `servers`. With SCREENSHOTS set to a directory, they leave a picture of each page there.
package console
