// Package kubernetes tests the Helm chart. The tests without a build tag render it. Those tagged
// kubernetes install it in a real control plane, and scripts/soak runs them.
package kubernetes
