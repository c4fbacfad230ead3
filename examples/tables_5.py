"""Tables 5.1 to 5.4 of the thesis: which rates rho² = 1 - c/n can be proven for SAG and SAGA.

Y is a cell that is certified with the thesis' multipliers. A star marks a cell that the thesis prints otherwise.
"""

from fractions import Fraction

from iqc_control.algorithms import sag, saga

TABLES = {  # the method, L, the step, each n, and for each c the printed row
    "5.2": (sag, 10, 1 / 160, (20, 50, 100, 200, 300), "1/8 YYYYY, 1/6 YYYYY, 1/2 -YYYY, 2/3 ---YY, 1 -----"),
    "5.3": (sag, 100, 1 / 1600, (200, 250, 300, 400), "1/4 YYYY, 1/2 --YY, 2/3 ----"),
    "5.4": (saga, 10, 1 / 30, (20, 50, 100, 200, 300), "1/4 YYYYY, 1/2 ---YY, 2/3 -----"),
}


def show(label, cells):
    print(f"{label:26}" + "".join(f"{cell:>9}" for cell in cells))


print("Table 5.1: (1 - c/n)^n, by which one pass over the data shrinks the mean-square error")
sizes = 5, 20, 50, 100, 1000, 10000
show("n", sizes)
for c in map(Fraction, ("1/8", "1/6", "1/2", "2/3", "1")):
    show(f"c = {c}", [f"{(1 - float(c) / n) ** n:.4f}" for n in sizes])

for name, (build, L, step, sizes, rows) in TABLES.items():
    print(f"\nTable {name}: {build.__name__.upper()}, m = 1, L = {L}, step = 1/{1 / step:.0f}, and beyond to n = 1e6")
    methods = [build(n, 1, L, step) for n in (*sizes, 10**6)]
    proven = [method.c(method.rate(multipliers="thesis").bound) for method in methods]
    strongest = [method.rate() for method in methods]
    show("n", (*sizes, "1e6"))
    for row in rows.split(", "):
        c, printed = row.split()
        found = ["Y" if Fraction(c) <= best else "-" for best in proven]
        show(f"c = {c}", [cell + ("*" if printed[i : i + 1] not in ("", cell) else "") for i, cell in enumerate(found)])
    show("best c, thesis' IQCs", [f"{c:.4f}" for c in proven])
    for label, field in (("best c, all IQCs", "bound"), ("c of a quadratic", "attained")):
        show(label, [f"{method.c(getattr(rate, field)):.4f}" for method, rate in zip(methods, strongest, strict=True)])
