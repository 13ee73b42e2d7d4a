// Everything shown arrives as JSON and is set as plain strings, so no text of a user's is ever read as markup.
#let report = json(bytes(sys.inputs.report))
#let accent = rgb("#0072B2")
#let faint = luma(95)

#set document(title: report.title, date: none)
#set text(font: ("Libertinus Serif", "Noto Sans SC"), size: 10pt)
#set page(
  paper: "a4",
  margin: (x: 18mm, top: 18mm + 4.5mm * report.warnings.len(), bottom: 18mm),
  header: text(size: 9pt, weight: "bold", fill: rgb("#B34700"), report.warnings.join(linebreak())),
  footer: context text(size: 8pt, fill: faint)[#report.title #h(1fr) #counter(page).display("1 / 1", both: true)],
)
#show heading: set text(fill: accent)
#show heading.where(level: 1): set text(size: 16pt)
#show heading.where(level: 2): set text(size: 11pt)

#let grid-of(item) = block(breakable: item.rows.len() > 15, text(size: 9pt, table(
  columns: (auto,) + (1fr,) * (item.head.len() - 1),
  align: (x, _) => if item.prose { left } else if x == 0 { left + bottom } else { right + bottom },
  inset: (x: 4pt, y: 3.2pt),
  stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + luma(215) }),
  table.header(..item.head.map(strong)),
  ..item.rows.flatten(),
)))

#for item in report.blocks {
  if item.kind == "page" { pagebreak(weak: true); heading(level: 1, item.text) }
  else if item.kind == "heading" { heading(level: 2, item.text) }
  else if item.kind == "text" { par(item.text) }
  else if item.kind == "note" { par(text(size: 8.5pt, fill: faint, item.text)) }
  else if item.kind == "chart" { image(bytes(item.text), format: "svg", width: 100%) }
  else { grid-of(item) }
}
