package config

import "sync"

// pipes remembers what came from files that can be read only once, as with
// --config <(command). A command loads its file several times, and would
// otherwise go on with the defaults.
var pipes = pipeCache{text: map[string][]byte{}}

type pipeCache struct {
	mu   sync.Mutex
	text map[string][]byte
}

func (c *pipeCache) read(file string) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text, ok := c.text[file]; ok {
		return text, nil
	}
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	c.text[file] = text
	return text, nil
}
