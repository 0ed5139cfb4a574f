// Package clustertest tests whole vagus processes on the real servers that
// deploy/local/servers runs. Its tests have the build tag "servers", and some
// stop and start those servers, so run no other package's beside them.
package clustertest
