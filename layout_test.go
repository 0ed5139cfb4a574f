package vagus_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The roles meet only through the queue and the stores, and the SDK brings none of the server.
func TestImportsFollowTheArchitecture(t *testing.T) {
	const module = "github.com/vagus/vagus/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	roles := []string{"agent", "collector", "aggregator", "query"}
	server := slices.Concat(roles, []string{"web", "alerts", "internal/server", "internal/store", "internal/queue"})
	forbidden := map[string][]string{"sdk": server, "web": roles[:3], "alerts": roles[:3]}
	for i, role := range roles {
		forbidden[role] = slices.Concat(roles[:i], roles[i+1:], []string{"internal/server", "internal/store/", "internal/queue/"})
	}
	checked := 0
	for line := range strings.Lines(string(listing)) {
		packages := strings.Fields(line)
		if strings.HasSuffix(packages[0], "test") {
			continue // a kit for tests may wire anything together
		}
		folder, _, _ := strings.Cut(strings.TrimPrefix(packages[0], module), "/")
		for _, banned := range forbidden[folder] {
			checked++
			for _, dependency := range packages[1:] {
				// The pages edit policy, which is no reading, so they may call the policy centre.
				if strings.HasPrefix(dependency, module+banned) && (folder != "web" || dependency != module+"collector/feedback") {
					t.Errorf("%s depends on %s", packages[0], dependency)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no package was checked")
	}
}
