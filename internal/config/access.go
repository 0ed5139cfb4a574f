package config

// Access says who may call the listeners.
type Access struct {
	// Tokens names a YAML file of tokens, which is read again when it changes.
	Tokens string `yaml:"tokens"`
	// Cert and Key name PEM files that put TLS on every listener. They too are read again.
	Cert  string      `yaml:"cert"`
	Key   string      `yaml:"key"`
	Proxy SignInProxy `yaml:"proxy"`
}

// SignInProxy describes a reverse proxy that signs people in and names them in a header.
type SignInProxy struct {
	// From lists the addresses or networks that the proxy connects from.
	From []string `yaml:"from"`
	// Hosts lists the names under which people reach the proxy.
	Hosts        []string `yaml:"hosts"`
	UserHeader   string   `yaml:"user_header"`
	TenantHeader string   `yaml:"tenant_header"`
	// Admins lists the users who may also change things. The others may read.
	Admins []string `yaml:"admins"`
}
