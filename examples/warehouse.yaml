# drover run examples/warehouse.yaml
# The passwords come from PGPASSWORD or ~/.pgpass, and the secret of `hash` from DROVER_MASK_KEY.
source: postgresql://app@localhost/shop
target: postgresql://etl@localhost/warehouse
defaults: {mode: overwrite}
tables:
  "ref_*":
  orders: {mode: incremental, column: updated_at}
  stock: {mode: mirror}
  users:
    to: dim_users
    where: not deleted
    exclude: [password_hash]
    mask: {email: hash, phone: null}
