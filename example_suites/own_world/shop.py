"""A small world: a shop's records, eight lookups, and five tasks that chain them."""

from random import Random

from pytest_setshift import Task, ToolError, World


def look_up(table: dict, key: str):
    if key not in table:
        raise ToolError("There is no such record.")
    return table[key]


def find_customer(state, email: str):
    """Give the number of the customer with this email address."""
    return {"customer": look_up(state["customer"], email)}


def latest_order(state, customer: str):
    """Give the number of a customer's latest order."""
    return {"order": look_up(state["order"], customer)}


def order_parcel(state, order: str):
    """Give the number of the parcel in which an order was sent."""
    return {"parcel": look_up(state["parcel"], order)}


def order_invoice(state, order: str):
    """Give the number of an order's invoice."""
    return {"invoice": look_up(state["invoice"], order)}


def order_product(state, order: str):
    """Give the number of the product that was ordered."""
    return {"product": look_up(state["product"], order)}


def locate_parcel(state, parcel: str):
    """Give the code of the depot where a parcel is."""
    return {"depot": look_up(state["depot"], parcel)}


def invoice_payment(state, invoice: str):
    """Give the reference of the payment that settled an invoice."""
    return {"payment": look_up(state["payment"], invoice)}


def product_supplier(state, product: str):
    """Give the code of a product's supplier."""
    return {"supplier": look_up(state["supplier"], product)}


# Each table, and the one whose values are its keys.
TABLES = {
    "customer": "email",
    "order": "customer",
    "parcel": "order",
    "invoice": "order",
    "product": "order",
    "depot": "parcel",
    "payment": "invoice",
    "supplier": "product",
}


def add_sale(state, goal: Random, hidden: Random) -> dict[str, str]:
    """Only the email address appears in goals, so all else is drawn from `hidden`."""
    sale = {"email": f"buyer{goal.randrange(1000)}@shop.example"}
    for table, key in TABLES.items():
        sale[table] = f"{table[:3].upper()}-{hidden.getrandbits(24):06x}"
        state.setdefault(table, {})[sale[key]] = sale[table]
    return sale


def about_the_latest_order(name: str, wanted: str, *lookups):
    """A task template: from an email address to the latest order, and on through `lookups`."""

    def template(state, goal: Random, hidden: Random) -> Task:
        email = add_sale(state, goal, hidden)["email"]

        def solve(call):
            found = call(find_customer, email=email)
            for lookup in (latest_order, *lookups):
                found = call(lookup, **found)
            [answer] = found.values()
            return answer

        return Task(f"Find the customer {email} and their latest order. Submit {wanted}.", solve)

    template.__name__ = name
    return template


SHOP = World(
    "shop",
    functions=[
        find_customer,
        latest_order,
        order_parcel,
        order_invoice,
        order_product,
        locate_parcel,
        invoice_payment,
        product_supplier,
    ],
    tasks=[
        about_the_latest_order("parcel", "the number of its parcel", order_parcel),
        about_the_latest_order("invoice", "the number of its invoice", order_invoice),
        about_the_latest_order("depot", "the depot of its parcel", order_parcel, locate_parcel),
        about_the_latest_order("payment", "its invoice's payment", order_invoice, invoice_payment),
        about_the_latest_order("source", "its product's supplier", order_product, product_supplier),
    ],
    actions=50,
)
