// aarch64. The true stack is spin, middle, outer, _start. Each macro adds one oddity.
#ifdef DEBUG_FRAME
	.cfi_sections .debug_frame
#endif
#ifdef ODD_NOTE
	.section .note.odd, "a", %note	// It lacks its type, so it is shorter than its header says.
	.balign 4
	.long 5, 4
	.asciz "ACME"
	.long 1
#endif
#define FUNCTION(name) .globl name; .type name, %function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
	.text
FUNCTION(_start)
	.cfi_undefined x30
	bl outer
	mov x0, 0
	mov x8, 93
	svc 0
END(_start)
FUNCTION(outer)
	str x30, [sp, -16]!
	.cfi_def_cfa_offset 16
#ifdef OUTERMOST	// As bionic marks a thread's first function.
	.cfi_undefined x30
#else
	.cfi_offset x30, -16
#endif
	bl middle
	ldr x30, [sp], 16
	ret
END(outer)
FUNCTION(middle)	// It grows its frame in a loop, so only the table knows the size.
	str x30, [sp, -16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x30, -16
	mov x9, 4
1:	str xzr, [sp, -16]!	// Left untouched, these bytes could lie on an absent page.
	subs x9, x9, 1
	b.ne 1b
	.cfi_def_cfa_offset 80
	bl spin
	add sp, sp, 64
	ldr x30, [sp], 16
	ret
END(middle)
FUNCTION(spin)
	mov x9, 0x8000000
1:	subs x9, x9, 1
	b.ne 1b
	ret
END(spin)
