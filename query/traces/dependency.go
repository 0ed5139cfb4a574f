package traces

// Dependency counts the spans of one service whose parent is in another.
type Dependency struct {
	Caller, Callee string
	Calls          int64
}
