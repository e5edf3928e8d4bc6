package wire

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// KeepsProperties is a gateway that passes a view's Properties on. Release 1 would drop them.
const KeepsProperties Features = "properties"

// Limits on properties.
const (
	maxProperties    = 8
	maxPropertyBytes = 384 // of all keys and values
	// maxPropertiesText adds the two separators of each.
	maxPropertiesText = maxPropertyBytes + 2*maxProperties
)

// Properties are texts that a pool's user keeps in it, as lines of "key=value" in the order of their keys.
type Properties string

// NewProperties leaves out those whose value is empty.
func NewProperties(values map[string]string) (Properties, error) {
	var text strings.Builder
	count := 0
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := values[key]
		switch {
		case !IsName(key):
			return "", fmt.Errorf("property %.80q: %s", key, NameRule)
		case Printable(value) != value:
			return "", fmt.Errorf("property %s: its value must be printable text", key)
		case value != "":
			text.WriteString(key + "=" + value + "\n")
			count++
		}
	}
	if count > maxProperties || text.Len()-2*count > maxPropertyBytes {
		return "", fmt.Errorf("a pool has at most %d properties, with %d bytes in all", maxProperties, maxPropertyBytes)
	}
	return Properties(text.String()), nil
}

// Map returns a map of the caller's own.
func (p Properties) Map() map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(string(p)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		values[key] = value
	}
	return values
}

// SetProperties also keeps away every gateway that would drop them.
func (v *View) SetProperties(p Properties) {
	v.Properties = p
	v.needGateway(KeepsProperties, p != "")
}

func (p *Properties) code(c *codec) {
	text := []byte(*p)
	c.bytes(&text)
	if !c.reading {
		return
	}
	if len(text) > maxPropertiesText {
		c.require(false)
		return
	}
	checked, err := NewProperties(Properties(text).Map())
	c.require(err == nil && checked == Properties(text))
	*p = checked
}
