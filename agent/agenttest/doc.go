// Package agenttest has the tests that take an input through a whole agent and a whole server.
package agenttest
