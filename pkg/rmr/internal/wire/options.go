package wire

// A message may end with a block of optional fields: optionsMark, and then a tag
// and a byte string for each field that is set. Release 1 ignores the block, as it
// does all that follows the fields that it knows.

const optionsMark = 0xe1

// option is a field that a message may lack. Its tag is never used for another.
type option struct {
	tag  uint64
	set  bool // it is written
	code func(c *codec)
}

// options codes the block. Fields with other tags are skipped or, if unknown is
// not nil, kept there as they came and written again.
func (c *codec) options(unknown *string, known ...option) {
	if c.reading {
		c.readOptions(unknown, known)
	} else {
		c.writeOptions(unknown, known)
	}
}

func (c *codec) writeOptions(unknown *string, known []option) {
	var block codec
	for _, o := range known {
		if !o.set {
			continue
		}
		var field codec
		o.code(&field)
		block.uint(&o.tag)
		block.bytes(&field.buf)
	}
	if unknown != nil {
		block.buf = append(block.buf, *unknown...)
	}
	if len(block.buf) > 0 {
		c.buf = append(c.buf, optionsMark)
		c.buf = append(c.buf, block.buf...)
	}
}

func (c *codec) readOptions(unknown *string, known []option) {
	if len(c.buf) == 0 || c.buf[0] != optionsMark {
		return
	}
	c.buf = c.buf[1:]
	var kept []byte
	for len(c.buf) > 0 && !c.bad {
		start := c.buf
		var tag uint64
		field := codec{reading: true}
		c.uint(&tag)
		c.bytes(&field.buf)
		if o, ok := findOption(known, tag); ok {
			o.code(&field)
			c.require(!field.bad)
		} else {
			kept = append(kept, start[:len(start)-len(c.buf)]...)
		}
	}
	if unknown != nil {
		*unknown = string(kept)
	}
}

func findOption(known []option, tag uint64) (option, bool) {
	for _, o := range known {
		if o.tag == tag {
			return o, true
		}
	}
	return option{}, false
}

func flagOption(tag uint64, v *bool) option {
	return option{tag, *v, func(c *codec) { c.flag(v) }}
}

func numberOption(tag uint64, v *uint64) option {
	return option{tag, *v != 0, func(c *codec) { c.uint(v) }}
}

func featuresOption(tag uint64, v *Features) option {
	return option{tag, *v != "", func(c *codec) { c.text((*string)(v), maxFeatures) }}
}
