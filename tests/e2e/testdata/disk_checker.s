# A boot sector that writes and checks its own disk for ever, through the BIOS.
#
# Step n reads block 1 + n % BLOCKS, expects there what step n - BLOCKS has written, or zeros in the
# first lap, and fills the block with the number n + 1. Only a register holds n, so the check fails
# if memory and disk ever disagree. The debug port gets a '.' after each lap, an 'X' for wrong
# data and an 'E' for an I/O error.

	.code16
	.set BLOCKS, 64
	.set SECTORS, 8			# in a block
	.set WORDS, SECTORS * 512 / 4
	.set PACKET, 0x1000		# the BIOS's disk address packet
	.set DRIVE, 0x1010
	.set BUFFER, 0x2000
	.set DEBUG_PORT, 0xe9

	xor %ax, %ax
	mov %ax, %ds
	mov %ax, %es
	mov %ax, %ss
	mov $0x6000, %sp
	cld
	mov %dl, DRIVE
	xor %ebp, %ebp			# n

step:
	mov $0x42, %ah			# read
	call transfer
	mov %ebp, %eax
	sub $BLOCKS - 1, %eax
	jnc compare
	xor %eax, %eax
compare:
	mov $BUFFER, %di
	mov $WORDS, %cx
	repe scasl
	mov $'X', %al
	jne fail

	lea 1(%ebp), %eax
	mov $BUFFER, %di
	mov $WORDS, %cx
	rep stosl
	mov $0x43, %ah			# write
	call transfer

	inc %ebp
	test $BLOCKS - 1, %bp
	jnz step
	mov $'.', %al
	out %al, $DEBUG_PORT
	jmp step

# transfer does the BIOS's function %ah on the block of step n.
transfer:
	mov %ebp, %ebx
	and $BLOCKS - 1, %ebx
	inc %ebx
	imul $SECTORS, %ebx
	mov $PACKET, %si
	movw $16, (%si)
	movw $SECTORS, 2(%si)
	movl $BUFFER, 4(%si)
	mov %ebx, 8(%si)
	movl $0, 12(%si)
	mov DRIVE, %dl
	xor %al, %al
	push %ebp
	int $0x13
	pop %ebp
	mov $'E', %al
	jc fail
	ret

fail:
	out %al, $DEBUG_PORT
	cli
halt:
	hlt
	jmp halt

	.org 510
	.word 0xaa55
