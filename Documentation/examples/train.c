// SPDX-License-Identifier: MIT
/*
 * Train a small network with a skip connection, and check its gradients by finite differences:
 *
 *   h = x w1,   y = (h * h) w2,   y += h,   e = y w3,   e -= target,   loss = e . e
 *
 * `train --dump FILE` also saves the first step's inputs and gradients, as safetensors.
 */

#include "blas.h"

#define BATCH 32
#define FEATURES 6
#define HIDDEN 10
#define OUTPUTS 3
#define WEIGHTS 3
#define STEPS 200
#define RATE 0.002

struct matrix {
	struct cumoor_buffer *buffer;
	int rows, columns;
};

static struct cumoor_device *dev;
static struct matrix x, target, w[WEIGHTS], dw[WEIGHTS];

static struct matrix matrix_new(int rows, int columns)
{
	struct matrix matrix = { NULL, rows, columns };

	check(cumoor_buffer_create(sizeof(double) * rows * columns, &matrix.buffer));
	return matrix;
}

static struct matrix matrix_random(int rows, int columns, double scale)
{
	static uint64_t state = 1;
	struct matrix matrix = matrix_new(rows, columns);
	double *values = host_acquire(matrix.buffer, CUMOOR_OVERWRITE);

	for (int i = 0; i < rows * columns; i++) {
		state = state * 6364136223846793005ULL + 1442695040888963407ULL;
		values[i] = scale * ((double)(state >> 40) / (1 << 23) - 1);
	}
	host_release(matrix.buffer, CUMOOR_OVERWRITE);
	return matrix;
}

/* For y = a b: da = dy b', and db = a' dy. @data is the forward call. */
static int product_backward(const struct cumoor_gradients *g, cumoor_stream s, void *data)
{
	const struct blas_call *f = (const struct blas_call *)data;
	const double *dy = (const double *)g->outputs[0];
	const double *a = (const double *)g->saved[0], *b = (const double *)g->saved[1];
	struct blas_call da = {
		(double *)g->inputs[0], dy, b, f->m, f->k, f->n, false, true, 1, 0
	};
	struct blas_call db = {
		(double *)g->inputs[1], a, dy, f->k, f->n, f->m, true, false, 1, 0
	};
	int err;

	if (!f->k) { /* element by element */
		da = db = *f;
		da.c = (double *)g->inputs[0], da.a = dy, da.b = b;
		db.c = (double *)g->inputs[1], db.a = dy, db.b = a;
	}
	err = da.c ? blas(dev, da, s) : 0;
	return err || !db.c ? err : blas(dev, db, s);
}

/* For y += alpha a: the old y gets dy, and a gets alpha dy. */
static int add_backward(const struct cumoor_gradients *g, cumoor_stream s, void *data)
{
	struct blas_call call = *(const struct blas_call *)data;
	int err =
		cumoor_copy(dev, g->inputs[0], g->outputs[0], sizeof(double) * call.m * call.n, s);

	call.c = (double *)g->inputs[1];
	call.a = (const double *)g->outputs[0];
	call.beta = 0;
	return err || !call.c ? err : blas(dev, call, s);
}

/* For loss = e . e, de = 2 e dloss. */
static int loss_backward(const struct cumoor_gradients *g, cumoor_stream s, void *data)
{
	struct blas_call call = {
		(double *)g->inputs[0],
		(const double *)g->saved[0],
		(const double *)g->outputs[0],
		((const struct blas_call *)data)->k,
		1,
		1,
		false,
		false,
		2,
		0,
	};

	return blas(dev, call, s);
}

/* Queue @call on buffers, of which @b may be NULL. */
static void compute(struct blas_call call, struct cumoor_buffer *c, struct cumoor_buffer *a,
		    struct cumoor_buffer *b)
{
	struct cumoor_access all[] = { { c, call.beta != 0 ? CUMOOR_READ_WRITE : CUMOOR_OVERWRITE,
					 NULL },
				       { a, CUMOOR_READ, NULL },
				       { b, CUMOOR_READ, NULL } };

	check(cumoor_acquire(dev, all, b ? 3 : 2, NULL));
	call.c = (double *)all[0].ptr;
	call.a = (const double *)all[1].ptr;
	call.b = (const double *)all[2].ptr;
	check(blas(dev, call, NULL));
	check(cumoor_release(dev, all, b ? 3 : 2, NULL));
}

/* The forward pass in hand. */
static struct cumoor_tape *tape;
static struct blas_call calls[8];
static int call_count;

static void record(const char *name,
		   int (*backward)(const struct cumoor_gradients *, cumoor_stream, void *),
		   struct blas_call call, struct cumoor_buffer *y, struct cumoor_buffer *a,
		   struct cumoor_buffer *b)
{
	struct cumoor_value inputs[] = { { a, CUMOOR_F64 }, { b, CUMOOR_F64 } },
			    output = { y, CUMOOR_F64 };
	struct cumoor_buffer *saved[] = { a, b };
	size_t count = b ? 2 : 1;
	struct cumoor_operation operation = {
		sizeof(operation),
		name,
		dev,
		backward,
		&calls[call_count],
		inputs,
		count,
		&output,
		1,
		saved,
		y == a ? 0 : count,
	};

	calls[call_count++] = call;
	if (tape)
		check(cumoor_tape_record(tape, &operation));
}

static struct matrix product(struct matrix a, struct matrix b, bool by_element)
{
	struct matrix y = matrix_new(a.rows, b.columns);
	struct blas_call call = { NULL,	 NULL,	NULL, y.rows, y.columns, by_element ? 0 : a.columns,
				  false, false, 1,    0 };

	compute(call, y.buffer, a.buffer, b.buffer);
	record("product", product_backward, call, y.buffer, a.buffer, b.buffer);
	return y;
}

static struct blas_call adding(struct matrix y, double alpha)
{
	struct blas_call call = { NULL, NULL, NULL, y.rows, y.columns, 0, false, false, alpha, 1 };

	return call;
}

static void add_in_place(struct matrix y, double alpha, struct matrix a)
{
	compute(adding(y, alpha), y.buffer, a.buffer, NULL);
	record("add", add_backward, adding(y, alpha), y.buffer, y.buffer, a.buffer);
}

static struct cumoor_buffer *forward(void)
{
	struct blas_call dot = { NULL, NULL, NULL, 1, 1, BATCH * OUTPUTS, true, false, 1, 0 };
	struct matrix h, squared, y, e, loss = matrix_new(1, 1);

	call_count = 0;
	h = product(x, w[0], false);
	squared = product(h, h, true);
	y = product(squared, w[1], false);
	add_in_place(y, 1, h);
	e = product(y, w[2], false);
	add_in_place(e, -1, target);
	compute(dot, loss.buffer, e.buffer, e.buffer);
	record("loss", loss_backward, dot, loss.buffer, e.buffer, NULL);

	/* The tape keeps what it needs, and frees each as the backward pass is done with it. */
	cumoor_buffer_unref(h.buffer);
	cumoor_buffer_unref(squared.buffer);
	cumoor_buffer_unref(y.buffer);
	cumoor_buffer_unref(e.buffer);
	return loss.buffer;
}

static void find_gradients(void)
{
	struct cumoor_buffer *loss;

	check(cumoor_tape_create(&tape));
	for (int i = 0; i < WEIGHTS; i++) {
		struct cumoor_leaf leaf = { sizeof(leaf), { w[i].buffer, CUMOOR_F64 },
					    dw[i].buffer, dev,
					    NULL,	  NULL };

		check(cumoor_buffer_discard(dw[i].buffer));
		check(cumoor_tape_add_leaf(tape, &leaf));
	}
	loss = forward();
	check(cumoor_backward(tape, loss, NULL, 0, dev, NULL));
	cumoor_buffer_unref(loss);
	cumoor_tape_destroy(tape);
	tape = NULL;
}

/* Add @change to one element, and return what it was. */
static double nudge(struct cumoor_buffer *buffer, int index, double change)
{
	double *values = host_acquire(buffer, CUMOOR_READ_WRITE), before = values[index];

	values[index] += change;
	host_release(buffer, CUMOOR_READ_WRITE);
	return before;
}

static double loss_now(void)
{
	struct cumoor_buffer *loss = forward();
	double value = nudge(loss, 0, 0);

	cumoor_buffer_unref(loss);
	return value;
}

static double worst_difference(void)
{
	const double step = 1e-6;
	double worst = 0;

	for (int i = 0; i < WEIGHTS; i++) {
		for (int at = 0; at < w[i].rows * w[i].columns; at++) {
			double above, below, difference;

			nudge(w[i].buffer, at, step);
			above = loss_now();
			nudge(w[i].buffer, at, -2 * step);
			below = loss_now();
			nudge(w[i].buffer, at, step);
			difference =
				absolute((above - below) / (2 * step) - nudge(dw[i].buffer, at, 0));
			worst = difference <= worst ? worst : difference;
		}
	}
	return worst;
}

/* Read by rows, each is the transpose. */
static void dump(const char *path)
{
	static const char *const names[] = { "x", "target", "w1", "w2", "w3", "dw1", "dw2", "dw3" };
	struct matrix all[] = { x, target, w[0], w[1], w[2], dw[0], dw[1], dw[2] };
	struct cumoor_entry entries[8];
	uint64_t shapes[8][2];

	for (int i = 0; i < 8; i++) {
		struct cumoor_entry entry = { names[i], "F64", shapes[i], 2,
					      host_acquire(all[i].buffer, CUMOOR_READ) };

		shapes[i][0] = all[i].columns;
		shapes[i][1] = all[i].rows;
		entries[i] = entry;
	}
	check(cumoor_save(NULL, path, entries, 8, NULL, NULL));
	for (int i = 0; i < 8; i++)
		host_release(all[i].buffer, CUMOOR_READ);
}

int main(int argc, char **argv)
{
	double first, last, worst;

	check(cumoor_device_get(0, &dev));
	x = matrix_random(BATCH, FEATURES, 1);
	target = product(x, matrix_random(FEATURES, OUTPUTS, 1), false);
	for (int i = 0; i < WEIGHTS; i++) {
		w[i] = matrix_random(i ? HIDDEN : FEATURES, i < 2 ? HIDDEN : OUTPUTS, 0.3);
		dw[i] = matrix_new(w[i].rows, w[i].columns);
	}
	find_gradients();
	if (argc == 3 && !strcmp(argv[1], "--dump"))
		dump(argv[2]);
	worst = worst_difference();

	first = loss_now();
	for (int step = 0; step < STEPS; step++) {
		find_gradients();
		for (int i = 0; i < WEIGHTS; i++)
			compute(adding(w[i], -RATE), w[i].buffer, dw[i].buffer, NULL);
	}
	last = loss_now();
	printf("loss %.3f, then %.3f; gradients within %.1e of finite differences\n", first, last,
	       worst);
	return !(worst < 1e-5 && last < first / 10);
}
