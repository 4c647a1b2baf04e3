/* A stand-in for a compiler, whose passes take nodes with source positions. */
struct place { const char *filename; unsigned linnum, charnum; };
struct node { struct place loc; struct node *inner; };

static void fold(struct node *node) { for (volatile long left = 100000000; left > 0; left--) (void)node; }
static void check(struct node *node) { if (node->inner) check(node->inner); else fold(node); }

int main(void) {
    struct node inner = {{"lib/list.src", 12, 5}, 0}, outer = {{"app.src", 3, 1}, &inner};
    check(&outer);
    return 5;
}
