// Package guards has the benchmarks of the SDK's middleware, limiter and breaker beside their peers.
package guards
